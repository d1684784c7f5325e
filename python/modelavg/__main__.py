"""`python -m modelavg`."""

from modelavg.cli import main

raise SystemExit(main())
