from mixframe._ext.baseline import *  # noqa: F403
