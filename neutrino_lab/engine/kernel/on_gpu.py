"""Run a kernel on a GPU. The hook of a running profile sees it as it sees any other."""

import contextlib
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from neutrino_lab.engine.cpu import Shape
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.cuda import driver as drivers
from neutrino_lab.engine.cuda import images
from neutrino_lab.engine.cuda.driver import LEGACY_STREAM, Driver, DriverError
from neutrino_lab.engine.image import Image
from neutrino_lab.engine.kernel.arguments import Arguments, DeviceArray, Span
from neutrino_lab.engine.kernel.compiled import Compiled
from neutrino_lab.engine.origins.staging import Staged, staging
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.errors import InstrumentError, KernelError

PLACE = "the GPU"
_DEFAULT_SHARED_BYTES = 48 << 10
#: Each image's module in each context, with the image that the hook is to find for it.
_modules: WeakKeyDictionary[Image, dict[int, tuple[int, Image]]] = WeakKeyDictionary()


def capability(arrays: list[DeviceArray]) -> int:
    driver = drivers.connect()
    return driver.device(_device(driver, arrays)).capability


def launch(compiled: Compiled, shape: Shape, arguments: Arguments) -> None:
    """Returns when the kernel has finished, so that its faults are raised here."""
    driver = drivers.connect()
    device = _device(driver, [array for _, array in arguments.device_arrays])
    with _context(driver, device) as context, contextlib.ExitStack() as buffers:
        try:
            function = _load(driver, context, driver.device(device).capability, compiled)
            values = arguments.place(lambda span: buffers.enter_context(_uploaded(driver, span)))
            with staging(Staged(arguments.copies, compiled.settings)):
                _start(driver, function, shape, values)
        except DriverError as error:
            raise KernelError(
                f"{error} Check the block {shape.block}, the {shape.shared_bytes} shared bytes, "
                "and free memory."
            ) from None
        try:
            driver.cuStreamSynchronize(LEGACY_STREAM)
            for span in arguments.spans:
                driver.cuMemcpyDtoH(span.data.ctypes.data, span.address, len(span.data))
        except DriverError as error:
            raise KernelError(
                f"{error} CUDA cannot be used again until this process restarts. To find the "
                'faulty access, run the kernel with backend="cpu".'
            ) from None


@contextlib.contextmanager
def _uploaded(driver: Driver, span: Span) -> Iterator[int]:
    address = driver.handle("cuMemAlloc", max(1, len(span.data)))
    try:
        driver.cuMemcpyHtoD(address, span.data.ctypes.data, len(span.data))
        yield address
    finally:
        with contextlib.suppress(DriverError):
            driver.cuMemFree(address)


def _start(driver: Driver, function: int, shape: Shape, values: list[bytes]) -> None:
    dynamic = shape.shared_bytes
    if dynamic + driver.attribute(function, "SHARED_SIZE_BYTES") > _DEFAULT_SHARED_BYTES:
        driver.set_attribute(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", dynamic)
    driver.launch(function, shape.grid, shape.block, dynamic, LEGACY_STREAM, values)


def _device(driver: Driver, arrays: list[DeviceArray]) -> int:
    devices = {array.device for array in arrays}
    if len(devices) > 1:
        raise KernelError(f"The arrays are on GPUs {sorted(devices)}. Move them to one.")
    if devices:
        return devices.pop()
    return driver.handle("cuCtxGetDevice") if driver.handle("cuCtxGetCurrent") else 0


@contextlib.contextmanager
def _context(driver: Driver, device: int) -> Iterator[int]:
    context = driver.handle("cuCtxGetCurrent")
    if not context or driver.handle("cuCtxGetDevice") != device:
        context = driver.primary_context(device) or driver.handle(
            "cuDevicePrimaryCtxRetain", device
        )
    with driver.using(context):
        yield context


def _load(driver: Driver, context: int, capability: int, compiled: Compiled) -> int:
    """A module is never unloaded, since that waits for every kernel on the GPU."""
    modules, number = _modules.setdefault(compiled.image, {}), driver.handle("cuCtxGetId", context)
    if number not in modules:
        source = compiled.image
        arch = assembler.architecture(source.module.target, capability)
        assemblers = assembler.usable(driver.cuDriverGetVersion() // 1000)
        try:
            binary = assembler.assemble(
                source.ptx, arch, assemblers, ("-lineinfo", *compiled.options)
            )
        except InstrumentError as error:
            raise KernelError(str(error)) from None
        image = Image(source.ptx, Cubin(binary))
        image.sources, image.present_paths = source.sources, source.present_paths
        images.remember(image)
        modules[number] = driver.handle("cuModuleLoadData", binary), image
    return driver.handle("cuModuleGetFunction", modules[number][0], compiled.symbol.encode())
