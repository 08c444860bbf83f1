from rackwise_cli.main import main

main()
