"""Which devices a unit would get on one host, by trying every assignment."""

WHOLE = 1000


def free_shares(host, residents):
    """The free share of each device that takes new work, in the host's order."""
    return {
        gpu["id"]: WHOLE - sum(share for one in residents for id, share in one.gpus if id == gpu["id"])
        for gpu in host.get("gpus", [])
        if gpu.get("available", True)
    }


def suits(host, device_id, ask):
    return not ask.models or any(gpu["id"] == device_id and gpu.get("model") in ask.models for gpu in host.get("gpus"))


def assign(specs, host, residents):
    """Each instance's (device id, share) pairs, or None if no assignment serves them all."""
    wanted = [(spec.id, ask) for spec in specs for ask in spec.gpus for _ in range(ask.count)]

    def search(free, picks):
        if len(picks) == len(wanted):
            return picks
        id, ask = wanted[len(picks)]
        for device in sorted(free, key=free.get):
            own = any(pick[:2] == (id, device) for pick in picks)
            if free[device] >= ask.share and suits(host, device, ask) and not own:
                found = search(free | {device: free[device] - ask.share}, [*picks, (id, device, ask.share)])
                if found:
                    return found
        return None

    picks = search(free_shares(host, residents), [])
    if picks is None:
        return None
    return {spec.id: [(device, share) for id, device, share in picks if id == spec.id] for spec in specs}
