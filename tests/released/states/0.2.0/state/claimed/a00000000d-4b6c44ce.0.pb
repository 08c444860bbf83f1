
a00000000d-4b6c44celabwhole *À
h1ð*
SIM-h1-0"gpu*	H100-80GB08è@—ýH¼PX*
SIM-h1-1"gpu*	H100-80GB08è@—ýH¼PX*
SIM-h1-2"gpu*	H100-80GB08è@—ýH¼PX*
SIM-h1-3"gpu*	H100-80GB08è@—ýH¼PX0@zfra2.
wholelabdefault (pªanaê

noteÃ©Bh1