"""Sign-ins and their settings, in words."""

from rackwise._sdk.identity_calls import role_word
from rackwise.units import format_duration
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_cli.output import local_time, printable


def describe_choice(choice: pb.SignInChoice) -> str:
    return f"{role_word(choice.role)} {f'in {choice.tenant}' if choice.tenant else 'over the whole fleet'}"


def describe_provider(provider: pb.IdentityProvider) -> str:
    since = local_time(provider.client_secret_time)
    lines = {
        "Issuer": provider.issuer,
        "Client id": provider.client_id,
        "Client secret": f"set at {since}" if since else "none",
        "Scopes": " ".join(provider.scopes) or "the usual ones that it offers",
        "User claim": provider.user_claim,
        "Groups claim": provider.groups_claim,
        "Authority": "its own" if provider.ca_pem else "the public ones",
        "Check interval": format_duration(provider.check_interval.seconds),
        "Max outage": format_duration(provider.max_outage.seconds),
        "Max age": format_duration(provider.max_age.seconds),
    }
    return "\n".join(printable(f"{label:<16}{text}") for label, text in lines.items())


def applied_lines(response: pb.ApplySignInSettingsResponse, *, dry_run: bool) -> list[str]:
    lines = [printable(_describe_difference(each)) for each in response.differences]
    if count := response.ended_sign_ins:
        lines.append(f"This {'would end' if dry_run else 'has ended'} {count} sign-in{'s' * (count > 1)}.")
    return lines


def applied_warnings(response: pb.ApplySignInSettingsResponse, *, dry_run: bool) -> list[str]:
    lagging = "stored, but not confirmed by the scheduler, where it holds once that reaches attestation again"
    return [*response.warnings, *[lagging] * bool(response.ended_sign_ins and not (dry_run or response.enforced))]


def _describe_difference(difference: pb.SignInDifference) -> str:
    subject, before, after = f"sign-in {difference.subject}", difference.before, difference.after
    if before and after:
        return f"~ {subject}: {before} -> {after}"
    return f"+ {subject}: {after}" if after else f"- {subject}: {before}"
