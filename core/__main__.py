from leadline.scripts.cli import main

raise SystemExit(main())
