"""A grid of faults over prompts and context lengths, each cell beside the model without a fault."""
