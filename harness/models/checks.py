"""Refuse a model that cannot work, or may not be called, before anything is spent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from harness.base.errors import UserError
from harness.base.secrets import public_url
from harness.base.settings import ModelSettings, RunSettings
from harness.models.addresses import is_listed
from harness.models.composer import experiment_parameters
from harness.models.library import litellm
from harness.models.profile import Profile, find_profile
from harness.models.wire import can_be_watched
from tracks.core.task import TaskSpec

JUDGE_ROLE = "judge"
# They would change what is recorded, or what a call can cost.
_NOT_EXTRA = {"model", "messages", "tools", "stream", "n", "max_tokens", "max_completion_tokens"}


def check_models(
    settings: RunSettings, roles: Sequence[str], needed: bool, spec: TaskSpec
) -> dict[str, dict[str, Any]]:
    """The settings in force for each role that has a model, the judge among them.

    `needed` is whether every one of the agent's `roles` must have one.
    """
    endpoints = spec.endpoints if spec.restricted else None
    budgeted = settings.max_cost is not None
    recorded = {
        role: check_model(model, endpoints, budgeted=budgeted)
        for role, model in _models_by_role(settings, roles, needed).items()
    }
    if settings.judge is not None:
        recorded[JUDGE_ROLE] = check_model(settings.judge, endpoints)
    return recorded


def check_model(
    settings: ModelSettings, endpoints: Sequence[str] | None = None, *, budgeted: bool = False
) -> dict[str, Any]:
    """`endpoints` are a restricted task's, and None for any other task."""
    profile = find_profile(settings)
    if endpoints is not None:
        _check_listed(profile, endpoints)
    if budgeted and profile.prices is None and not profile.states_cost:
        raise UserError(
            f"The price of {profile.model} is unknown, so a cost limit cannot be enforced. "
            "Set `input_price` and `output_price`, in USD per million tokens."
        )
    _check_parameters(settings, profile)
    chosen = settings.model_dump(include={"temperature", "reasoning_effort", "max_tokens"})
    more = settings.model_dump(include={"top_p", "logprobs", "top_logprobs"}, exclude_none=True)
    return profile.recorded() | chosen | more


def _models_by_role(
    settings: RunSettings, roles: Sequence[str], needed: bool
) -> dict[str, ModelSettings]:
    own = settings.agent
    if JUDGE_ROLE in roles:
        raise UserError(f"The role {JUDGE_ROLE!r} is the grader's. Rename it in {own.design}.")
    for role in own.roles:
        if role not in roles:
            known = ", ".join(roles) or "none"
            raise UserError(f"{own.design} has no role {role!r}. Its roles are: {known}.")
    models = {role: own.for_role(role) for role in roles}
    missing = [role for role, model in models.items() if not model.model]
    if missing and needed:
        which = f" for its {missing[0]}" if len(models) > 1 else ""
        raise UserError(f"{own.design} needs a model{which}. Give --model, such as openai/gpt-5.6.")
    return {role: model for role, model in models.items() if model.model}


def _check_listed(profile: Profile, endpoints: Sequence[str]) -> None:
    if profile.address is None:
        raise UserError(
            f"The task is restricted, and the address of {profile.model} is not known. "
            "Give it as `api_base`."
        )
    if not can_be_watched(profile.provider):
        raise UserError(
            f"The task is restricted, and calls to {profile.model} cannot be held to one address. "
            "Call it as openai/NAME, with its `api_base`."
        )
    if not is_listed(profile.address, endpoints):
        listed = ", ".join(map(public_url, endpoints)) or "none"
        raise UserError(
            f"The task is restricted, and {profile.model} would be called at "
            f"{public_url(profile.address)}. Use one of its `endpoints` ({listed}), or add this "
            "one to task.toml."
        )


def _check_parameters(settings: ModelSettings, profile: Profile) -> None:
    """A setting that is silently dropped would make two arms of an experiment the same."""
    if ours := sorted(_NOT_EXTRA & {*(settings.extra_body or ())}):
        raise UserError(f"`extra_body` may not set `{ours[0]}`, which medstage needs. Remove it.")
    chosen = experiment_parameters(settings, profile)
    if not chosen:
        return
    try:
        litellm().utils.get_optional_params(
            model=profile.name, custom_llm_provider=profile.provider, drop_params=False, **chosen
        )
    except Exception:
        shown = ", ".join(f"{k}={v}" for k, v in chosen.items() if k != "allowed_openai_params")
        raise UserError(
            f"{profile.model} does not take the settings {shown}. Change them or leave them out."
        ) from None
