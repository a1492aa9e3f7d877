import sys

from titofuzz.cli import main

sys.exit(main())
