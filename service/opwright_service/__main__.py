from opwright_service.cli import main

main()
