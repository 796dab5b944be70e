"""What an agent can do that those of an earlier release cannot. The words are on the wire."""

COMPRESSED_IMAGES = "compressed images"
FULL_SEEDS = "full cloud-init seeds"

ABILITIES = (COMPRESSED_IMAGES, FULL_SEEDS)
"""Those of this release's agent."""
