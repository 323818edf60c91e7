"""Insert probes into AMD assembly. The result is compiled and checked, and has run on no GPU."""
