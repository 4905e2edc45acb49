"""What a backbone's inner states show: a graph network's motifs, and a recurrent one's machine."""

from ._study import Structure, structure_of
