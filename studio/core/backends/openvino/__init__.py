"""OpenVINO IR, through Intel's package."""
