"""A kernel's source, compiled for one architecture."""

import re
from dataclasses import dataclass, field

from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.image import Image, is_ptx
from neutrino_lab.engine.kernel import parameters
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.kernel.parameters import Parameter, base_name
from neutrino_lab.errors import KernelError, PtxSyntaxError

NO_KERNEL = (
    "The source has no kernel. Mark a function as __global__. For a template, instantiate it, "
    'or give its arguments in the name, as in "tile<16>".'
)
_SIGNATURE = "__neutrino_signature"


@dataclass(frozen=True, eq=False)
class Compiled:
    """Kernels that share an `image` share its variables.

    `options` are those of the assembler, and `settings` what Triton compiled it for.
    """

    image: Image
    symbol: str
    parameters: list[Parameter]
    options: tuple[str, ...] = ()
    settings: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Text:
    """CUDA C++ or PTX. Its variables live as long as it does."""

    source: str
    filename: str
    options: tuple[str, ...]
    _images: dict[str, Image] = field(default_factory=dict)

    def names(self, capability: int) -> dict[str, str]:
        """Each kernel's symbol by its name. Overloads go by their whole signature."""
        symbols = {_signature(each): each for each in self._image(capability).module.kernels}
        names = [base_name(signature) for signature in symbols]
        return {
            name if names.count(name) == 1 else signature: symbol
            for name, (signature, symbol) in zip(names, symbols.items(), strict=True)
        }

    def resolve(self, wanted: str | None, capability: int) -> str:
        """The one name that fits, whatever its spaces, and with or without its namespace."""
        names = self.names(capability)
        if not wanted:
            fitting = list(names)
        else:
            tight = wanted.replace(" ", "")
            fitting = [n for n in names if tight in (n.replace(" ", ""), names[n])]
            fitting = fitting or [n for n in names if n.replace(" ", "").endswith(f"::{tight}")]
            if not fitting and "<" in wanted and not is_ptx(self.source):
                return wanted
        if len(fitting) == 1:
            return fitting[0]
        if not names:
            raise KernelError(NO_KERNEL)
        problem = f"has no single kernel '{wanted}'" if wanted else f"has {len(names)} kernels"
        raise KernelError(f"The source {problem}. Name one of: {', '.join(names)}.")

    def compile(self, name: str, capability: int) -> Compiled:
        """`name` comes from `resolve`. One that is not among `names` is a template's."""
        image, symbol = self._image(capability), self.names(capability).get(name)
        if symbol is None:
            ptx, symbols = self._nvrtc(capability, (name,))
            image, symbol = self._image_of(ptx), symbols[name]
        params = image.module.functions[symbol].params
        types = None if is_ptx(self.source) else self._types(symbol, capability)
        if types is None:
            return Compiled(image, symbol, parameters.from_ptx(params))
        return Compiled(image, symbol, parameters.from_cuda(params, types, name, self.source))

    def _types(self, symbol: str, capability: int) -> list[str] | None:
        """A symbol has no types if it is `extern "C"`, and a template's may be `Traits<T>::type`.

        Then a template is instantiated with the kernel's type, and its symbol spells them out.
        """
        signature = _signature(symbol)
        name, types = base_name(signature), parameters.types_of(signature)
        if signature == symbol:
            kernels = self._image(capability).module.kernels
            asked = [each for each in kernels if demangle(each) == each]
        elif "<" in name and any("::" in each for each in types):
            asked = [name]
        else:
            return types
        # Such a symbol does not name its namespace either.
        spaces = re.findall(r"\bnamespace\s+([\w:]+)\s*{", parameters.uncommented(self.source))
        suffix = "".join(f"\nusing namespace {each};" for each in spaces)
        suffix += f"\ntemplate <class T> __global__ void {_SIGNATURE}() {{}}\n"
        expressions = {each: f"{_SIGNATURE}<decltype({each})>" for each in asked}
        try:
            _, symbols = self._nvrtc(capability, tuple(expressions.values()), suffix)
        except KernelError:
            return types or None
        return parameters.types_of(base_name(demangle(symbols[expressions[name]])))

    def _nvrtc(
        self, capability: int, names: tuple[str, ...] = (), suffix: str = ""
    ) -> tuple[str, dict[str, str]]:
        return compile_cuda(self.source + suffix, self.filename, capability, self.options, names)

    def _image(self, capability: int) -> Image:
        return self._image_of(self.source if is_ptx(self.source) else self._nvrtc(capability)[0])

    def _image_of(self, ptx: str) -> Image:
        if ptx not in self._images:
            image = Image(ptx)
            if not is_ptx(self.source):
                image.sources[self.filename] = self.source
            try:
                _ = image.module
            except PtxSyntaxError as error:
                raise KernelError(str(error)) from None
            self._images[ptx] = image
        return self._images[ptx]


def _signature(symbol: str) -> str:
    return demangle(symbol).replace("(anonymous namespace)::", "")
