"""Takes the person at this terminal through the identity provider, for `rackwise identity login`."""

import sys
import time
from collections.abc import Sequence

from rackwise import Client, InvalidArgumentError, UnavailableError
from rackwise._sdk.identity_calls import role_word
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.sign_in_pb2 import SignInChoice
from rackwise_cli.output import printable, warn
from rackwise_cli.text.sign_in_text import describe_choice


def sign_in_by_device(client: Client, key: str, tenant: str, role: str) -> Credential:
    begun = client.begin_sign_in()
    _tell(f"Open this page in any browser, and enter or confirm the code {printable(begun.user_code)}:\n")
    _tell(f"  {printable(begun.url)}\n\nWaiting for you to sign in there. Ctrl-C gives up.")
    pause_seconds, warned = begun.poll_interval.ToMilliseconds() / 1000, ""
    lasts_seconds = begun.expire_time.seconds - time.time()
    give_up_at = time.monotonic() + min(max(lasts_seconds, 60), 600)  # The server's clock may differ from this one.
    while True:
        time.sleep(pause_seconds)
        try:
            answer = client.finish_sign_in(begun.flow_id, key, tenant=tenant, role=role)
        except UnavailableError as error:
            if time.monotonic() > give_up_at:
                raise
            if error.message != warned:
                warn(f"{(warned := error.message)}; still waiting")
            pause_seconds = max(pause_seconds, 1)
            continue
        if answer.HasField("credential"):
            return answer.credential
        pause_seconds = answer.poll_interval.ToMilliseconds() / 1000
        if answer.choices:
            choice = _chosen(answer.choices)
            tenant, role = choice.tenant, role_word(choice.role)


def _chosen(choices: Sequence[SignInChoice]) -> SignInChoice:
    by_answer = {str(number): each for number, each in enumerate(choices, 1)}
    if sys.stdin.isatty():
        _tell("\n".join(["You may sign in as:", *(f"  {n}  {describe_choice(each)}" for n, each in by_answer.items())]))
        by_answer = {each.tenant: each for each in choices if each.tenant} | by_answer
        while True:
            print(f"Which, from 1 to {len(choices)}? ", end="", file=sys.stderr, flush=True)
            if not (line := sys.stdin.readline()):
                break
            if line.strip() in by_answer:
                return by_answer[line.strip()]
    flags = (f"--tenant {each.tenant}" if each.tenant else f"--role {role_word(each.role)}" for each in choices)
    raise InvalidArgumentError(f"your groups give you a choice: run this again with {' or '.join(flags)}")


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
