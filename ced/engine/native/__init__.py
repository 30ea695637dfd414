"""The int8 engine for a CPU. The C in c/ does the arithmetic, and Python does everything else.

packing.py  quantises the weights, and lays them out for the C
store.py    keeps the packed weights on disk
build.py    compiles the C for each instruction set
library.py  loads the right build, and declares its structs and functions
structs.py  fills those structs with pointers to the packed weights
engine.py   checks each request, allocates its memory and calls the C
"""
