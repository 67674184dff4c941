from ..module_utils._core.files import Json
from ..module_utils._core.results import Outcome
from ..plugin_utils._actions.action import Action


class ActionModule(Action):
    def outcome_in(self, result: Json) -> Outcome:
        return Outcome.from_result(result)

    def work(self, arguments: Json, variables: Json) -> Json:
        if head := self.settings.head:
            return Outcome("follows", changed=False, note=f"It is measured through its head, {head}.").as_result()
        prompts = self.prompts_in(self.settings.bench_prompts, self.settings.bench_concurrency)
        return self.execute("bench", {**arguments, "prompts": prompts})
