"""The jobs that users ask for: options in, result out."""
