"""ministack runs functions on its own interpreter, whatever their settings say."""

import platform
import sys

from aws_cdk.aws_lambda import Architecture, Runtime

HOST = {
    "runtime": getattr(Runtime, "PYTHON_{}_{}".format(*sys.version_info)),
    "architecture": Architecture.ARM_64 if platform.machine() == "aarch64" else Architecture.X86_64,
}
