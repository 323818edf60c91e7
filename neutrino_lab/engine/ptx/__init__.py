"""The PTX route: find sites, select instructions for the IR, and insert probes."""
