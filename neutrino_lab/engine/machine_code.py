"""Compile callbacks that must run without the GIL."""

from collections.abc import Callable


def compile_llvm(source: str) -> Callable[[str], int]:
    """Gives the address of each function and variable. They last as long as the process."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    module = llvm.parse_assembly(source)
    names = [each.name for each in (*module.functions, *module.global_variables)]
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    addresses = {name: engine.get_global_value_address(name) for name in names}
    # Libraries can still call the code while the interpreter shuts down.
    engine.detach()
    return addresses.__getitem__
