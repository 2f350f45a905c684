"""Merges layers, lowest first. This is the one place that says what an untrusted one may do."""

from collections.abc import Iterable

from mantlet.policy.config import stored
from mantlet.policy.config.layer import Layer, Setting, key_table, shipped_layer
from mantlet.policy.modes import stricter
from mantlet.rules.lite import TYPE_CHECKING, Any
from mantlet.rules.rule import Rule, Verdict

if TYPE_CHECKING:
    from mantlet.policy.config.schema import Settings


class Merged:
    def __init__(self, layers: Iterable[Layer], default_mode: str = "default") -> None:
        self.values = {key: default for key, (default, _) in key_table().items()}
        self.values["permissions.mode"] = default_mode
        self.origins: dict[str, list[str]] = {}  # the sources of each key that a layer set
        self.withheld: list[Setting] = []  # what waits for trust
        self.waiting: set[str] = set()  # the keys among that, and the tools of its allow rules
        self.layers: list[Layer] = []
        self._rules: list[Rule] = []
        for layer in layers:
            self._add(layer)
        dropped = self.values["permissions.drop"]
        kept = (rule for rule in self._rules if not (rule.shipped and rule.text in dropped))
        self.rules = list(dict.fromkeys(kept))

    def settings(self) -> "Settings":
        values = dict(self.values)
        for verdict in Verdict:
            values[f"permissions.{verdict}"] = [r.text for r in self.rules if r.verdict == verdict]
        # Listing a host can open a private address, which an answer to a prompt must not.
        values["network.allow"] = [
            rule.spec or "*"
            for rule in self.rules
            if rule.tool == "Network"
            and rule.verdict == Verdict.ALLOW
            and rule.source != stored.SAVED
        ]
        settings: dict[str, Any] = {}
        for key, value in values.items():
            section, _, name = key.rpartition(".")
            table = settings.setdefault(section, {}) if section else settings
            table[name] = value.copy() if isinstance(value, list | dict) else value
        return settings  # type: ignore[return-value]

    def _add(self, layer: Layer) -> None:
        self.layers.append(layer)
        # Presets go first, so that the file that names them can override their settings.
        presets = {name: at for key, name, at in layer.values if key == "permissions.presets"}
        for name, source in presets.items():
            self._add_preset(name, source, layer.trusted)
        for rule in layer.rules:
            if layer.trusted or rule.verdict != Verdict.ALLOW:
                self._rules.append(rule)
            else:
                self.withheld.append(("permissions.allow", rule.text, rule.source))
                self.waiting.add(rule.tool)
        for key, value, source in layer.values:
            current = self.values[key]
            merged = _combine(current, value)
            if layer.trusted or _tightens(key_table()[key][1], current, value):
                self.values[key] = merged
                self.origins.setdefault(key, []).append(source)
            elif merged != current:
                self.withheld.append((key, value, source))
                self.waiting.add(key)

    def _add_preset(self, name: str, source: str, trusted: bool) -> None:
        if name in self.values["permissions.presets"] and not trusted:
            return
        preset = shipped_layer(f"presets/{name}")
        withheld = len(self.withheld)
        self._add(preset._replace(trusted=trusted))
        if len(self.withheld) > withheld:  # report the preset once, and not each of its rules
            self.withheld[withheld:] = [("permissions.presets", name, source)]
        self.values["permissions.presets"] = _combine(self.values["permissions.presets"], name)


def _combine(current: Any, value: Any) -> Any:
    """Lists add up, tables merge by name, and any other value replaces."""
    if isinstance(current, list):
        return current if value in current else [*current, value]
    if isinstance(current, dict):
        ((name, entry),) = value.items()
        if isinstance(entry, dict):
            entry = current.get(name, {}) | entry
        return {**current, name: entry}
    return value


def _tightens(untrusted: str, current: Any, value: Any) -> bool:
    """`untrusted` is what the schema lets an untrusted layer do with this key."""
    if untrusted == "lower":
        return bool(0 < value < current)
    if untrusted == "enable":
        return value is True
    if untrusted == "stricter":
        return bool(stricter(current, value) != current)
    return untrusted == "always"
