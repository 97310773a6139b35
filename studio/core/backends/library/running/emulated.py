from studio.core.devices.emulator import emulator_for  # noqa: F401
