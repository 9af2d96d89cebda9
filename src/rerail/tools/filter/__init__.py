"""Generated data without its failed rows. `text` and `parquet` cut a file into rows and write them out again."""
