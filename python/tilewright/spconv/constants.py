"""spconv's settings, which programs assign to."""

SPCONV_VERSION = "2.3.8"
"""The release whose API this is. Programs choose between spconv 1 and 2 by it."""

SPCONV_ALLOW_TF32 = False
"""Whether float32 layers may multiply in tf32."""

SPCONV_USE_DIRECT_TABLE = True
"""It has no effect: a strided layer's rows are always grouped by batch."""
