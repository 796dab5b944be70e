"""What an agent can do that those of an earlier release cannot. The words are on the wire."""

COMPRESSED_IMAGES = "compressed images"
CONSOLES = "consoles"
GRACE_PERIODS = "grace periods"
FULL_SEEDS = "full cloud-init seeds"
RENEWED_SEEDS = "assigned addresses and changed user data"
CDROMS = "CD-ROMs"
SNAPSHOTS = "snapshots, captured images and rebuilds"

ABILITIES = (
    CDROMS,
    COMPRESSED_IMAGES,
    CONSOLES,
    FULL_SEEDS,
    GRACE_PERIODS,
    RENEWED_SEEDS,
    SNAPSHOTS,
)
"""Those of this release's agent."""
