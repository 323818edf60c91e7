"""CUDA graphs: remember each as it is instantiated, and replay it as ordinary launches."""
