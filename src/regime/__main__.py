from regime.cli import main

main()
