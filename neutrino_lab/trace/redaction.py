"""Launches without their code, for sharing."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from neutrino_lab.trace.launch import Launch
from neutrino_lab.trace.metadata import KernelCode, Origin

WITHOUT_SOURCE = "Source files, assembly, probe source and lines of Python were left out."


def without_source(launches: Iterable[Launch]) -> list[Launch]:
    @cache
    def bare_code(code: KernelCode) -> KernelCode:
        return replace(code, assembly="", sources={})

    @cache
    def bare_origin(origin: Origin) -> Origin:
        return replace(origin, code="")

    return [
        Launch(
            replace(launch.info, origin=bare_origin(launch.origin)),
            launch.code and bare_code(launch.code),
            launch.maps,
            dict.fromkeys(launch.probes, ""),
        )
        for launch in launches
    ]
