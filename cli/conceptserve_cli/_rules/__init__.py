"""What `conceptserve rules` does beside listing: it draws a graph, and verifies a property."""

from ._graph import graph_lines, graph_picture
from ._verifying import verify
