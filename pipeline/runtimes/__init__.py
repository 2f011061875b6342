"""One file a runtime, named as `runtime=` names it, and what their conversions share."""
