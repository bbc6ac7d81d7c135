from automorph_sdk.cli import main

main()
