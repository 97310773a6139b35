from tests.core.devices.beds.fixtures import *  # noqa: F403
