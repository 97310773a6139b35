"""One kernel writer for each kind of core. They differ between processors only in what its `InstructionSet` says."""
