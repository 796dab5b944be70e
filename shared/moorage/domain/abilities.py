"""What an agent can do that those of an earlier release cannot. The words are on the wire."""

COMPRESSED_IMAGES = "compressed images"

ABILITIES = (COMPRESSED_IMAGES,)
"""Those of this release's agent."""
