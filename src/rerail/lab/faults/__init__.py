"""One file a fault, and `NAME[:key=value,...]` to name one."""

from collections.abc import Iterable
from typing import Literal, get_args, get_origin, get_type_hints

import msgspec

from rerail.lab.engine.fault import Fault
from rerail.lab.errors import LabError
from rerail.lab.faults.kv_quantization import KvQuantization
from rerail.lab.faults.long_context import LongContext
from rerail.lab.faults.overflow import Overflow
from rerail.lab.faults.slot_reuse import SlotReuse
from rerail.lab.faults.speculation import Speculation
from rerail.lab.faults.stale_prefix import StalePrefix
from rerail.lab.faults.stop_set import StopSet
from rerail.lab.faults.template import Template
from rerail.lab.faults.weight_quantization import WeightQuantization

_ALL = KvQuantization, SlotReuse, StalePrefix, LongContext, WeightQuantization, Speculation, StopSet, Template, Overflow
FAULTS: dict[str, type[Fault]] = {fault.name: fault for fault in _ALL}


def parse(specs: Iterable[str]) -> list[Fault]:
    faults: dict[str, Fault] = {}
    for fault in map(_parse_one, specs):
        if fault.name in faults:
            raise LabError(f"{fault.name} is given twice. Give it once, with commas between its settings.")
        faults[fault.name] = fault
    return list(faults.values())


def describe(fault: Fault) -> str:
    """As it would be given, with the defaults filled in."""
    settings = [f"{key}={value}" for key, value in msgspec.structs.asdict(fault).items() if value is not None]
    return f"{fault.name}:{','.join(settings)}" if settings else fault.name


def _parse_one(spec: str) -> Fault:
    name, _, settings = spec.partition(":")
    if (kind := FAULTS.get(name.strip().lower().replace("_", "-"))) is None:
        raise LabError(f"There is no fault {name!r}. Choose from: {', '.join(FAULTS)}.")
    pairs = (setting.partition("=") for setting in (settings or kind.bare).split(",") if setting.strip())
    given = {key.strip().lower().replace("-", "_"): value.strip() if equals else "true" for key, equals, value in pairs}
    if unknown := [key for key in given if key not in kind.__struct_fields__]:
        known = ", ".join(kind.__struct_fields__) or "none"
        raise LabError(f"{kind.name} has no setting {unknown[0]!r}. Its settings, as key=value: {known}.")
    types = get_type_hints(kind, include_extras=True)
    for key, value in given.items():
        try:
            msgspec.convert(value, types[key], strict=False)
        except msgspec.ValidationError as error:
            problem = f"Choose from: {', '.join(get_args(types[key]))}" if get_origin(types[key]) is Literal else error
            raise LabError(f"Bad {key} in {spec}. {problem}.") from None
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise LabError(f"Bad settings in {spec}. {str(error).rstrip('.')}.") from None
