"""The SASS route: splice probe code into a compiled cubin."""
