"""The files of SemiDrive's sdnn_build, and handing a model over to it."""
