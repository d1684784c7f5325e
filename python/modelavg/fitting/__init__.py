"""From a design and a likelihood to fits: the engine, the study that methods are given, the full
model, and the refits."""
