from expfam.cli import main

raise SystemExit(main())
