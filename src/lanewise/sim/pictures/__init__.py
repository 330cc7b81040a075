"""Pictures of a trace: `flow` finds what to show, `layout` places it, `drawing` and `page` write it."""
