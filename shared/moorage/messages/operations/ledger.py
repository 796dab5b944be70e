"""Operations on the ledger."""

from moorage.messages import checkpoints, commands, history
from moorage.messages.operations.base import Operation
from moorage.messages.reports import CloudInit

READ_LEDGER = Operation(
    "ledger.read",
    "supervisor",
    history.ReadLedger,
    history.LedgerPage,
    {"GET /v1/ledger": "Read records"},
    for_viewers=True,
)
READ_WHOLE_LEDGER = Operation(
    "ledger.read-whole",
    "supervisor",
    history.ReadLedger,
    history.LedgerPage,
    {"GET /v1/ledger/whole": "Read records, with the URLs' queries that 0.1.0 stored in them"},
)
LIST_REFUSALS = Operation(
    "ledger.refusals",
    "supervisor",
    history.ListRefusals,
    history.RefusalPage,
    {"GET /v1/refusals": "List refused commands, newest first"},
    for_viewers=True,
    for_members="filtered",
)
READ_USER_DATA = Operation(
    "ledger.user-data",
    "supervisor",
    history.ReadUserData,
    CloudInit,
    {"GET /v1/ledger/user-data/{digest}": "Read user data"},
)
LIST_CHECKPOINTS = Operation(
    "ledger.checkpoints",
    "supervisor",
    checkpoints.ListCheckpoints,
    checkpoints.CheckpointList,
    {"GET /v1/ledger/checkpoints": "List checkpoints, oldest first"},
    for_viewers=True,
)
READ_CHECKPOINT = Operation(
    "ledger.checkpoint",
    "supervisor",
    checkpoints.ReadCheckpoint,
    checkpoints.CheckpointPage,
    {"GET /v1/ledger/checkpoint": "Read a page of a checkpoint"},
    for_viewers=True,
)
READ_WHOLE_CHECKPOINT = Operation(
    "ledger.checkpoint-whole",
    "supervisor",
    checkpoints.ReadCheckpoint,
    checkpoints.CheckpointPage,
    {"GET /v1/ledger/checkpoint-whole": "Read a page that may hold secrets"},
)
COMPACT_LEDGER = Operation(
    "ledger.compact",
    "supervisor",
    checkpoints.CompactLedger,
    checkpoints.Compaction,
    {"POST /v1/ledger/compact": "Drop the records that the caller has archived"},
    example={"before": 1000, "archived_id": "5c0e41d2" * 4},
)
RESUME = Operation(
    "ledger.resume",
    "supervisor",
    history.Resume,
    history.Resumption,
    {"POST /v1/ledger/resume": "Resume a paused cell"},
    while_paused=True,
)
PLAN_RESUME = Operation(
    "ledger.plan-resume",
    "supervisor",
    commands.Request,
    history.Resumption,
    {"GET /v1/ledger/resume": "Say what resuming would do"},
    for_viewers=True,
)
