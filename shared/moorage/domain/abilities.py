"""What an agent can do that those of an earlier release cannot. The words are on the wire."""

COMPRESSED_IMAGES = "compressed images"
CONSOLES = "consoles"
GRACE_PERIODS = "grace periods"
FULL_SEEDS = "full cloud-init seeds"

ABILITIES = (COMPRESSED_IMAGES, CONSOLES, FULL_SEEDS, GRACE_PERIODS)
"""Those of this release's agent."""
