from jaxchaos.cli import main

raise SystemExit(main())
