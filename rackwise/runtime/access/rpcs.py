"""All that the runtime knows of each RPC, declared once. One that is not declared is denied to everyone.

Health checks need no identity, since load balancers and container engines have none. Nor do the calls of signing in.
"""

from dataclasses import dataclass
from enum import Flag, auto

from rackwise.errors import PermissionDeniedError
from rackwise.runtime.access.callers import Caller, Permission


class Trait(Flag):
    """How the server treats an RPC, where it differs from the rest."""

    NONE = 0
    NEVER_SHED = auto()
    """It keeps the fleet running, frees GPUs or restricts them, so no backlog turns it away, and it takes no turns."""
    OWN_QUEUE = auto()
    """The same, and it waits behind no other kind of call inside gRPC either. Each queue slows every call a little."""
    UNTRACED = auto()
    """A timer sends it all day, so it gets a span only as part of a caller's trace."""


@dataclass(frozen=True, slots=True)
class Rpc:
    """One RPC's declaration. Any one of its permissions allows a call."""

    permissions: frozenset[Permission] = frozenset()
    traits: Trait = Trait.NONE

    @property
    def is_open(self) -> bool:
        return Permission.SIGN_IN in self.permissions

    @property
    def may_be_shed(self) -> bool:
        return not self.traits & (Trait.NEVER_SHED | Trait.OWN_QUEUE)


def _rpcs(names: str, *permissions: Permission, traits: Trait = Trait.NONE) -> list[tuple[str, Rpc]]:
    return [(name, Rpc(frozenset(permissions), traits)) for name in names.split()]


NEVER_SHED, OWN_QUEUE, UNTRACED = Trait.NEVER_SHED, Trait.OWN_QUEUE, Trait.UNTRACED
_BY_SERVICE = {
    "grpc.reflection.v1alpha.ServerReflection": [
        _rpcs("ServerReflectionInfo", Permission.DESCRIBE, traits=UNTRACED),
    ],
    "rackwise.v1.InventoryService": [
        _rpcs("WatchNodes WatchDevices WatchReadings", Permission.READ, traits=NEVER_SHED),
        _rpcs("ListNodeHistory ListReadings GetRepairLimit", Permission.READ),
        _rpcs("GetNode ListNodes GetDevice ListDevices", Permission.READ_OWN),
        _rpcs("LabelNode RetireNode RestoreNode RetireDevice RestoreDevice ClearQuarantine", Permission.OPERATE),
        _rpcs("RequestCheck", Permission.OPERATE),
        _rpcs("RegisterNode", Permission.SPEAK_AS_NODE),
        _rpcs("Heartbeat", Permission.SPEAK_AS_NODE, traits=OWN_QUEUE | UNTRACED),
        _rpcs("AcknowledgeNodes", Permission.SPEAK_AS_SERVICE, traits=OWN_QUEUE | UNTRACED),
    ],
    "rackwise.v1.SchedulerService": [
        _rpcs("GetStats GetDomainUse GetNodeUse", Permission.READ),
        _rpcs("WatchPowerAlarms", Permission.READ, traits=NEVER_SHED),
        _rpcs("GetAllocation", Permission.READ_OWN, Permission.SPEAK_AS_NODE),
        _rpcs("ListAllocations Explain", Permission.READ_OWN),
        _rpcs("WatchAllocations", Permission.READ_OWN, traits=NEVER_SHED),
        _rpcs("Allocate BatchAllocate", Permission.ALLOCATE),
        _rpcs("Release Renew", Permission.ALLOCATE, traits=OWN_QUEUE),
        _rpcs("Adopt", Permission.OPERATE),
        _rpcs("Evict ForceRelease", Permission.OPERATE, traits=NEVER_SHED),
    ],
    "rackwise.v1.MaintenanceService": [
        _rpcs("ListOfflineMarks", Permission.READ),
        _rpcs("WatchOfflineMarks", Permission.READ, traits=NEVER_SHED),
        _rpcs("TakeOffline", Permission.OPERATE, traits=OWN_QUEUE),
        _rpcs("BringOnline", Permission.OPERATE),
        _rpcs("PreviewDrain", Permission.READ),
        _rpcs("GetObstacles", Permission.READ_OWN),
    ],
    "rackwise.v1.AssignmentService": [
        _rpcs(
            "WatchAssignments ClaimShard ReportAssignment FailShard ReleaseShard RetakeShard",
            Permission.SPEAK_AS_NODE,
            traits=NEVER_SHED,
        ),
    ],
    "rackwise.v1.PowerService": [
        _rpcs("GetCurtailmentReport", Permission.READ),
        _rpcs("GetPowerHistory ListNodePower", Permission.READ),
        _rpcs("ReportPowerLimits", Permission.SPEAK_AS_NODE, traits=NEVER_SHED | UNTRACED),
    ],
    "rackwise.v1.PoolService": [
        _rpcs("WatchPools WatchPoolMembers", Permission.READ, traits=NEVER_SHED),
        _rpcs("ListPools", Permission.READ_OWN),
        _rpcs("ApplyPools", Permission.OPERATE),
    ],
    "rackwise.v1.MigService": [
        _rpcs("ListMigCards", Permission.READ),
        _rpcs("WatchMigLayouts", Permission.READ, traits=NEVER_SHED),
        _rpcs("PartitionDevice ResetPartition", Permission.OPERATE),
    ],
    "rackwise.v1.FacilityService": [
        _rpcs("ListMeters ListCurtailments", Permission.READ),
        _rpcs("WatchFacility", Permission.READ, traits=NEVER_SHED),
        _rpcs("ListDomains", Permission.READ_OWN),
        _rpcs("ApplyBudgets UnholdDomain EndCurtailment PushReadings ClearMeters", Permission.OPERATE),
        _rpcs("HoldDomain", Permission.OPERATE, traits=OWN_QUEUE),
        _rpcs("MarkFeed CurtailDomain", Permission.OPERATE, traits=NEVER_SHED),
        _rpcs("AcknowledgeFacility", Permission.SPEAK_AS_SERVICE, traits=OWN_QUEUE | UNTRACED),
        _rpcs("FindRestrictions", Permission.SPEAK_AS_SERVICE),
    ],
    "rackwise.v1.AttestationService": [
        _rpcs("ListVerdicts ListChips", Permission.READ),
        _rpcs("WatchVerdicts", Permission.READ, traits=NEVER_SHED),
        _rpcs("RenewVerdicts ForgetChip", Permission.OPERATE),
        _rpcs("PullChallenges", Permission.SPEAK_AS_NODE, traits=NEVER_SHED | UNTRACED),
        _rpcs("SubmitProofs StartWork CommitWork", Permission.SPEAK_AS_NODE),
        _rpcs("WatchChallenges", Permission.SPEAK_AS_NODE, traits=NEVER_SHED),
        _rpcs("AcknowledgeVerdicts", Permission.SPEAK_AS_SERVICE, traits=OWN_QUEUE | UNTRACED),
    ],
    "rackwise.v1.CallerService": [
        _rpcs("WhoAmI", Permission.DESCRIBE),
    ],
    "rackwise.v1.CredentialService": [
        _rpcs("RenewCertificate", Permission.SPEAK_AS_NODE, Permission.SPEAK_AS_SERVICE, traits=NEVER_SHED),
        _rpcs("WatchCredentials RevokeTenantTokens HoldTenantTokens", Permission.SPEAK_AS_SERVICE, traits=NEVER_SHED),
        _rpcs("AcknowledgeCredentials", Permission.SPEAK_AS_SERVICE, traits=NEVER_SHED | UNTRACED),
        _rpcs("ListCredentials", Permission.AUDIT, Permission.ISSUE_TOKENS),
        _rpcs("CreateToken ConfirmTokens", Permission.ISSUE_TOKENS),
        _rpcs("RevokeCredentials", Permission.ISSUE_TOKENS, Permission.ADMIT_NODES, traits=NEVER_SHED),
        _rpcs("CreateJoinToken", Permission.ADMIT_NODES),
        _rpcs("Join", Permission.JOIN),
    ],
    "rackwise.v1.SignInService": [
        _rpcs("GetSignInOptions BeginSignIn FinishSignIn", Permission.SIGN_IN),
        _rpcs("SignOut", Permission.SIGN_OUT, traits=NEVER_SHED),
        _rpcs("GetSignInSettings", Permission.AUDIT),
        _rpcs("ApplySignInSettings", Permission.CONFIGURE_SIGN_IN, traits=NEVER_SHED),
    ],
    "rackwise.v1.JournalService": [
        _rpcs("WatchJournal AcknowledgeJournal", Permission.SPEAK_AS_SERVICE, traits=NEVER_SHED | UNTRACED),
        _rpcs("GetJournal", Permission.SPEAK_AS_SERVICE),
    ],
    "rackwise.v1.LedgerService": [
        _rpcs("ReportNodeActions", Permission.SPEAK_AS_NODE, traits=NEVER_SHED),
        _rpcs("GetLedgerSources", Permission.SPEAK_AS_SERVICE),
        _rpcs("ListLedgerEntries GetLedgerCheckpoint VerifyLedger", Permission.AUDIT),
        _rpcs("RotateLedgerKey ExportLedger", Permission.GUARD_LEDGER),
    ],
    "rackwise.v1.NodeService": [
        _rpcs("GetDetection", Permission.READ),
        _rpcs("GetAssignment GetHost", Permission.READ_OWN),
        _rpcs("PrepareShard", Permission.ALLOCATE),
        _rpcs("AllocateDeviceMemory FreeDeviceMemory SetPowerLimit", Permission.OPERATE),
    ],
    "rackwise.v1.WorkloadService": [
        _rpcs("ListTurns", Permission.READ_OWN),
        _rpcs("PrepareMachine", Permission.ALLOCATE),
    ],
    "rackwise.v1.AcceleratorService": [
        _rpcs("ListAccelerators GetEngine", Permission.READ_OWN),
        _rpcs("CreateAccelerator DeleteAccelerator AdmitContainer", Permission.ALLOCATE),
    ],
    "rackwise.v1.ExecutionService": [
        _rpcs("Execute ReadOutput SignalExecution DescribeImage WriteInput Forward", Permission.ALLOCATE),
    ],
    "rackwise.v1.SubmissionService": [
        _rpcs("GetSubmission ListJobs GetEndpoints", Permission.READ_OWN),
        _rpcs("WaitSubmission WatchJobs WatchEndpoints", Permission.READ_OWN, traits=NEVER_SHED),
        _rpcs("Submit ScaleSubmission ReadKeptOutput ReadWorkload", Permission.ALLOCATE),
        _rpcs("StopSubmission", Permission.ALLOCATE, traits=NEVER_SHED),
    ],
    "rackwise.v1.JobSearchService": [
        _rpcs("SearchJobs GetJobReadings", Permission.READ_OWN),
    ],
    "rackwise.v1.AttemptService": [
        _rpcs("GetAttemptWorkload ReportRun", Permission.SPEAK_AS_NODE, traits=NEVER_SHED),
    ],
    "rackwise.v1.RelayService": [
        _rpcs("Relay Tunnel", Permission.SPEAK_AS_NODE),
        _rpcs("ReportExit", Permission.SPEAK_AS_NODE, traits=NEVER_SHED),
    ],
    "rackwise.v1.PoolProofService": [
        _rpcs("ProvePool VerifyPoolProof", Permission.READ),
    ],
    "rackwise.v1.SecretService": [
        _rpcs("GetSealingKeys PutSecrets GetEscrowKey", Permission.ALLOCATE),
        _rpcs("FetchSecrets", Permission.SPEAK_AS_NODE),
    ],
    "rackwise.v1.TenantService": [
        _rpcs("CheckTenant", Permission.READ),
        _rpcs("ListTenants", Permission.READ_OWN),
        _rpcs("WatchTenants", Permission.READ_OWN, traits=NEVER_SHED),
        _rpcs("SetTenantUser", Permission.MANAGE_USERS),
        _rpcs("ApplyTenants", Permission.OPERATE),
    ],
    "rackwise.v1.IdleService": [
        _rpcs("ListIdleJobs", Permission.READ_OWN),
    ],
    "rackwise.v1.QueueService": [
        _rpcs("ListQueue", Permission.READ_OWN),
    ],
    "rackwise.v1.CapacityService": [
        _rpcs("GetCapacity CheckClass", Permission.READ),
        _rpcs("WatchOwnerLoads", Permission.READ, traits=NEVER_SHED),
        _rpcs("GetOffer", Permission.READ_OWN),
        _rpcs("ReportOwnerLoad", Permission.OPERATE),
    ],
    "rackwise.v1.ReservationService": [
        _rpcs("ListReservations", Permission.READ_OWN),
        _rpcs("WatchReservations", Permission.READ_OWN, traits=NEVER_SHED),
        _rpcs("CreateReservation CancelReservation", Permission.OPERATE),
    ],
    "rackwise.v1.UsageService": [
        _rpcs("ListUsage GetUsageTotals", Permission.READ_OWN),
    ],
    "rackwise.v1.PriceService": [
        _rpcs("ListPrices", Permission.READ_OWN),
        _rpcs("ApplyPrices", Permission.OPERATE),
    ],
}
RPCS = {f"{service}/{name}": rpc for service, groups in _BY_SERVICE.items() for group in groups for name, rpc in group}


def rpc_at(path: str) -> Rpc:
    return RPCS.get(path) or Rpc()


def authorize(path: str, caller: Caller) -> Caller:
    if caller.permissions.isdisjoint(rpc_at(path).permissions):
        raise PermissionDeniedError(f"{caller.name} may not call {path}", reason="ROLE_FORBIDS")
    return caller
