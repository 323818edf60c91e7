"""The tables of a TOML probe, in the main dialect, the paper's spelling of it or the artifact's."""

from dataclasses import dataclass, replace

from neutrino_lab.probes import declarations, verifier
from neutrino_lab.probes.ir import Hook, Probe, wrap
from neutrino_lab.probes.schema import MapSchema, Type
from neutrino_lab.probes.source import Refusal, Source
from neutrino_lab.probes.toml_frontend import maps
from neutrino_lab.probes.toml_frontend.document import Table, Text, read_document
from neutrino_lab.probes.toml_frontend.instructions import translate
from neutrino_lab.probes.toml_frontend.operands import Operands, SharedRegisters
from neutrino_lab.probes.toml_frontend.snippets import Block, SaveStatement, declare, parse_snippet

_CALLBACK = ("CALLBACK", "callback", "analyze_hook")
# Each map says whether it is dynamic, so the top-level `dynamic` adds nothing.
_SETTINGS = (*_CALLBACK, "regs", "dynamic", "author", "description")
_PROBE_KEYS = ("pos", "position", "level", "before", "after", "no_pred", "datamodel", "register")
#: The registers that `register = {u32 = N, u64 = N}` declares.
_PREFIXES = {"u32": "%P", "u64": "%PD"}


@dataclass(frozen=True)
class _Snippet:
    """`hook` has no body yet. `datamodel` is its probe's own map, and the bytes of a record."""

    hook: Hook
    text: Text
    block: Block
    datamodel: tuple[MapSchema, int] | None


def compile_toml(source: Source) -> Probe:
    return _Program(read_document(source)).compile()


class _Program:
    def __init__(self, document: Table) -> None:
        self._document = document
        self._types: dict[str, Type] = {}
        self._maps: dict[str, MapSchema] = {}
        #: The table that declares each map.
        self._owners = document.table("map").tables()

    def compile(self) -> Probe:
        document, source = self._document, self._document.source
        probes = self._probe_tables()
        if "regs" in document.values:
            document.read("regs", None, self._declare_numbered, "%NR", Type.U64)
        self._maps = {name: maps.read_map(name, table) for name, table in self._owners.items()}
        # All are parsed first, as one snippet may use what a later one declares.
        snippets = [each for name, table in probes.items() for each in self._parse(name, table)]
        name = source.name or next(iter(self._maps), "")
        shared = SharedRegisters(name, self._types)
        hooks = tuple(self._hook(snippet, shared) for snippet in snippets)
        shared.check_all_set()
        for schema in self._maps.values():
            with self._owners[schema.name].blaming():
                if not schema.fields:
                    raise Refusal(f"Nothing is saved to '{schema.name}'.", "Add a SAVE for it.")
        return Probe(
            {name: source.text},
            tuple(self._maps.values()),
            tuple((reg, wrap(0, reg.type)) for reg in shared.used.values()),
            hooks,
            document.read(document.spelling(*_CALLBACK), "", declarations.callbacks, source),
        )

    def _probe_tables(self) -> dict[str, Table]:
        """In the artifact's dialect, every table is a probe."""
        document = self._document
        tables = [key for key, value in document.values.items() if isinstance(value, dict)]
        document.allow([*_SETTINGS, *tables])
        own = {key: document.table(key) for key in tables if key not in ("map", "probe")}
        return document.table("probe").tables() | own

    def _declare_numbered(self, last: object, prefix: str, kind: Type) -> None:
        last = maps.number(last)
        if not isinstance(last, int) or last < 0:
            raise Refusal(f"{last!r} is not a count of registers.", "Give a whole number.")
        declare(self._types, prefix, kind, last + 1)

    def _parse(self, name: str, table: Table) -> list[_Snippet]:
        table.allow(_PROBE_KEYS)
        registers = table.table("register")
        registers.allow(_PREFIXES)
        for kind in registers.values:
            registers.read(kind, None, self._declare_numbered, _PREFIXES[kind], Type(kind))
        datamodel = None
        if "datamodel" in table.values:
            datamodel = table.read("datamodel", None, maps.read_datamodel, name)
            with table.blaming():
                if name in self._maps:
                    raise Refusal(f"'{name}' is declared twice.", "Rename one of them.")
            self._maps[name], self._owners[name] = datamodel[0], table
        usual = datamodel[0].level if datamodel else "thread"
        hook = Hook(
            name,
            table.read(table.spelling("pos", "position"), None, declarations.positions),
            table.read("level", usual, declarations.choice, declarations.LEVELS, "a level"),
            before=False,
            body=(),
            predicated=not table.read("no_pred", False, declarations.truth),
        )
        texts = {key: table.text(key) for key in ("before", "after") if key in table.values}
        return [
            _Snippet(
                replace(hook, before=key == "before"),
                text,
                parse_snippet(text, self._types),
                datamodel,
            )
            for key, text in texts.items()
        ]

    def _hook(self, snippet: _Snippet, shared: SharedRegisters) -> Hook:
        hook = snippet.hook
        operands = Operands(snippet.text, shared, hook.positions, hook.before)
        record = maps.Record(*snippet.datamodel) if snippet.datamodel else None
        self._translate(snippet.block, snippet.text, operands, record)
        if record and record.schema.fields:
            # If both of a probe's snippets save, the first names the fields.
            if not self._maps[hook.name].fields:
                self._maps[hook.name] = record.schema
            with snippet.text.blaming(0, len(snippet.text.value)):
                kinds = [field.type for field in record.schema.fields]
                verifier.check_record(self._maps[hook.name], kinds)
            record.finish(operands)
        return replace(hook, body=operands.emit.hook_body())

    def _translate(
        self, block: Block, text: Text, operands: Operands, record: maps.Record | None
    ) -> None:
        for statement in block.statements:
            if isinstance(statement, Block):
                with operands.scope(statement.registers):
                    self._translate(statement, text, operands, record)
                continue
            with text.blaming(statement.start, statement.end):
                if not isinstance(statement, SaveStatement):
                    translate(statement, operands)
                elif statement.map:
                    verifier.check_map(name := statement.map.text, self._maps)
                    self._maps[name] = maps.save_to_map(statement, self._maps[name], operands)
                elif record:
                    record.add(statement, operands)
                else:
                    raise Refusal(
                        "This probe has no map of its own to save to.",
                        'Give it one, as in datamodel = "thread:8", or write SAVE [ map ] {...}.',
                    )
