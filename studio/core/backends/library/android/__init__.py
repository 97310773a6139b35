"""What an Android app needs: libNAME.so, and an archive with it and a Java class. No SDK or JDK is used."""
