"""The code under test: a rollout loop or a mask function, be it a preset, another library's or the user's own."""
