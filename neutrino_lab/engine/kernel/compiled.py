"""A kernel's source, compiled for one architecture."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from neutrino_lab.engine.demangling import demangle
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.kernel import parameters
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.kernel.parameters import Parameter, base_name
from neutrino_lab.errors import KernelError, PtxSyntaxError

_STARTS_AS_PTX = re.compile(r"(?:\s+|//[^\n]*|/\*.*?\*/)*+\.version\b", re.DOTALL)
_SIGNATURE = "__neutrino_signature"


@dataclass(frozen=True, eq=False)
class Compiled:
    """Kernels that share an `image` share its variables. `options` are those of the assembler."""

    image: Image
    symbol: str
    parameters: list[Parameter]
    options: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Text:
    """CUDA C++ or PTX. Its variables live as long as it does."""

    source: str
    filename: str
    options: tuple[str, ...]
    _images: dict[str, Image] = field(default_factory=dict)

    def names(self, capability: int) -> dict[str, str]:
        """Each kernel's symbol by its name. Overloads go by their whole signature."""
        signatures = {demangle(each): each for each in self._image(capability).module.kernels}
        names = [base_name(signature) for signature in signatures]
        return {
            name if names.count(name) == 1 else signature: symbol
            for name, (signature, symbol) in zip(names, signatures.items(), strict=True)
        }

    def compile(self, name: str | None, capability: int) -> Compiled:
        names, image = self.names(capability), self._image(capability)
        if name is None and len(names) == 1:
            (name,) = names
        symbol = name if name in names.values() else names.get(name or "")
        if name and not symbol and "<" in name and not self._is_ptx:
            ptx, symbols = compile_cuda(
                self.source, self.filename, capability, self.options, (name,)
            )
            image, symbol = self._image_of(ptx), symbols[name]
        if not symbol:
            problem = f"has no kernel '{name}'" if name else f"has {len(names)} kernels"
            remedy = f"Name one of: {', '.join(names)}." if names else "Mark one as __global__."
            raise KernelError(f"The source {problem}. {remedy}")

        params = image.module.functions[symbol].params
        if self._is_ptx:
            return Compiled(image, symbol, parameters.from_ptx(params))
        signature = demangle(symbol)
        if signature == symbol:
            signature = self._c_signatures(capability)[symbol]
        name = base_name(demangle(symbol))
        return Compiled(image, symbol, parameters.from_cuda(params, signature, name, self.source))

    @property
    def _is_ptx(self) -> bool:
        return _STARTS_AS_PTX.match(self.source) is not None

    def _image(self, capability: int) -> Image:
        if self._is_ptx:
            return self._image_of(self.source)
        return self._image_of(compile_cuda(self.source, self.filename, capability, self.options)[0])

    def _image_of(self, ptx: str) -> Image:
        if ptx not in self._images:
            image = Image(ptx)
            image.sources[self.filename] = self.source
            try:
                _ = image.module
            except PtxSyntaxError as error:
                raise KernelError(str(error)) from None
            self._images[ptx] = image
        return self._images[ptx]

    def _c_signatures(self, capability: int) -> dict[str, str]:
        """An `extern "C"` symbol has no types, so a template is instantiated with them."""
        symbols = [
            each for each in self._image(capability).module.kernels if demangle(each) == each
        ]
        return _signatures(self.source, self.filename, capability, self.options, tuple(symbols))


@lru_cache(64)
def _signatures(
    source: str, filename: str, capability: int, options: tuple[str, ...], symbols: tuple[str, ...]
) -> dict[str, str]:
    source += f"\ntemplate <class T> __global__ void {_SIGNATURE}() {{}}\n"
    names = tuple(f"{_SIGNATURE}<decltype({symbol})>" for symbol in symbols)
    _, lowered = compile_cuda(source, filename, capability, options, names)
    return {
        symbol: base_name(demangle(lowered[name]))
        for symbol, name in zip(symbols, names, strict=True)
    }
