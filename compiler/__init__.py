"""From a model file to a program: the target, the IRs, importers, passes and backends."""
