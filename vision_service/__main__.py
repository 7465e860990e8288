from vision_service.cli import main

main()
