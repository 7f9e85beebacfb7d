import sys

from hpcwino.cli import main

sys.exit(main())
