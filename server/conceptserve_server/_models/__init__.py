"""The models that are served: their folders and versions, and how each is loaded."""

from ._folder import LoadedVersion, ModelFolder
from ._registry import Registry, ServedModel
from ._shadow import Shadow
